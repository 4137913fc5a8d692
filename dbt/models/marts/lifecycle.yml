models:
  - name: evaluations
    description: One row per evaluation of a challenger against the champion, with its main metric.
    columns:
      - name: evaluation_id
        description: The evaluation's id.
        data_tests: [unique]
      - { name: evaluated_at, description: When it was made. }
      - &model { name: model, description: The registered model. }
      - &challenger { name: challenger_version, description: The version that was evaluated. }
      - &champion { name: champion_version, description: The champion at the time. }
      - { name: cohorts, description: The requested cohorts; empty for all. }
      - { name: scans, description: Held-out scans. }
      - { name: champion_seconds, description: The champion's CPU time per scan. }
      - { name: challenger_seconds, description: The challenger's. }
      - { name: passed, description: Whether the gate passes the challenger. }
      - { name: checks, description: "Each rule of the gate: `name`, `passed`, and `detail` with the numbers." }
      - &patients { name: patients, description: Held-out patients with a value of the metric. }
      - &metric { name: metric, description: "As in `scores`." }
      - &champion_mean { name: champion_mean, description: The champion's mean over patients. }
      - &challenger_mean { name: challenger_mean, description: The challenger's. }
      - &difference { name: difference, description: Challenger minus champion. }
      - &low { name: difference_low, description: The lower end of its 95% interval; null for one patient. }
      - &high { name: difference_high, description: The upper end. }
      - &p_value { name: p_value, description: Of the two-sided Wilcoxon signed-rank test. }

  - name: comparisons
    description: One row per evaluation, subgroup and metric.
    columns:
      - { name: evaluation_id, description: "The evaluation, in `evaluations`." }
      - *model
      - *challenger
      - *champion
      - name: dimension
        description: "`overall`, `cohort`, `scanner`, `tooth type`, `metal`, `missing teeth` or `lesions`."
      - { name: subgroup, description: "Its value; `all` for `overall`." }
      - *metric
      - { name: gated, description: True for the main metric overall and for every subgroup. }
      - *patients
      - *champion_mean
      - { name: champion_low, description: The lower end of its 95% interval. }
      - { name: champion_high, description: The upper end. }
      - *challenger_mean
      - { name: challenger_low, description: The lower end of its 95% interval. }
      - { name: challenger_high, description: The upper end. }
      - *difference
      - *low
      - *high
      - *p_value

  - name: promotions
    description: One row per change of champion.
    columns:
      - *model
      - { name: number, description: Counts the model's changes from 1. }
      - { name: changed_at, description: "When it was made; for `outside`, when it was detected." }
      - name: action
        description: "`start`, `promote`, `force`, `rollback`, or `outside` for a change made directly in MLflow."
      - { name: from_version, description: The champion before; null at the start. }
      - { name: to_version, description: The champion after. }
      - { name: changed_by, description: Who made it. }
      - { name: reason, description: Their free-text reason. }
      - { name: evaluation_id, description: "Its evidence, in `evaluations` if it was made in this home." }
      - { name: evidence, description: That evaluation's main metric and the gate's result. }

  - name: model_versions
    description: One row per version in MLflow.
    columns:
      - *model
      - { name: model_version, description: Its number. }
      - { name: role, description: "`champion`, `challenger` or null." }
      - { name: origin, description: "`starter` or `trained`." }
      - { name: parent_version, description: The version that it was trained from. }
      - { name: weights_hash, description: The hash of its files. }
      - { name: registered_at, description: When it was registered. }
      - { name: mlflow_run, description: The MLflow run that holds it. }
