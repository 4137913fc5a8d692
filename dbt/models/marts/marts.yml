models:
  - name: scans
    description: One row per scan in the store. A file that ingestion rejected is only in `quarantine`.
    columns:
      - name: scan_id
        description: The hash of the scan's pixels and geometry.
        data_tests: [unique]
      - &patient_id { name: patient_id, description: The patient's pseudonym and Dagster partition. }
      - &cohort { name: cohort, description: The cohort that the scan was ingested into. }
      - &site { name: site, description: The hospital. }
      - &kind { name: kind, description: "`cbct` or `xray`." }
      - { name: format, description: The source file format. }
      - { name: scanner, description: "Manufacturer and model, if the file has them." }
      - { name: month, description: "The acquisition month, as YYYY-MM." }
      - { name: split, description: "`train`, `validation` or `test`, if a manifest sets it." }
      - { name: shape, description: Pixels along each array axis. }
      - { name: spacing_mm, description: "Millimetres per pixel along each array axis, where known." }
      - { name: arrived_at, description: When it was ingested. }
      - name: state
        description: "`done`, `new`, `stale` (waiting to be recomputed), `failed` or `quarantined`."
        data_tests:
          - accepted_values:
              name: scans_state_is_known
              arguments: { values: [done, new, stale, failed, quarantined] }
      - { name: error, description: Why it failed. }
      - { name: label_kinds, description: The kinds of ground truth that it has. }
      - { name: view, description: "For an X-ray: `panoramic`, `partial` or `intraoral`." }
      - { name: teeth, description: The predicted tooth count; null without a current result. }
      - { name: lesions, description: "The predicted lesion count; null for CBCT, and without a current result." }
      - { name: notes, description: The models' warnings about this scan. }
      - { name: processed_at, description: When its newest current result was computed. }
      - { name: review, description: "The verdict in `reviews`, if it has one." }

  - name: teeth
    description: One row per tooth in each scan's current result.
    data_tests:
      - unique_together: { name: teeth_are_numbered_once, arguments: { columns: [scan_id, label] } }
    columns:
      - &scan_id { name: scan_id, description: "The scan, in `scans`." }
      - *patient_id
      - *cohort
      - *kind
      - { name: label, description: "The tooth's value in the mask: its FDI number, or from 101 up." }
      - name: fdi
        description: The FDI number, after any correction; null if uncertain or supernumerary.
        data_tests:
          - fdi_number: { name: teeth_have_fdi_numbers }
      - { name: corrected, description: A review changed its number. }
      - { name: predicted_fdi, description: The predicted number. }
      - { name: type, description: "`incisor`, `canine`, `premolar` or `molar`." }
      - &confidence { name: confidence, description: From 0 to 1. }
      - &box { name: box, description: "In an X-ray: x0, y0, x1, y1 in pixels of the upright image." }
      - { name: centroid_mm, description: "In CBCT: LPS patient coordinates." }
      - { name: volume_mm3, description: In CBCT. }
      - { name: length_mm, description: In CBCT. }
      - { name: metal, description: "In CBCT: whether the tooth contains metal." }
      - &model { name: model, description: The registered model. }
      - &model_version { name: model_version, description: Its version in MLflow. }
      - &weights_hash { name: weights_hash, description: The hash of that version's files. }
      - &code_version { name: code_version, description: The version of the step's code. }
      - &result_key { name: result_key, description: The hash of all code versions and weights that the row depends on. }

  - name: lesions
    description: One row per caries lesion in each X-ray's current result.
    data_tests:
      - unique_together: { name: lesions_appear_once, arguments: { columns: [scan_id, lesion_number] } }
    columns:
      - *scan_id
      - *patient_id
      - *cohort
      - { name: lesion_number, description: Counts from 1 within the scan. }
      - name: fdi
        description: Its tooth's FDI number; null when the tooth has none.
        data_tests:
          - fdi_number: { name: lesions_have_fdi_numbers }
      - { name: tooth_label, description: "Its tooth's `label` in `teeth`." }
      - *box
      - { name: area_px, description: Its area in pixels. }
      - { name: area_mm2, description: "Its area, where the image's spacing is known." }
      - { name: tooth_share, description: Its area over its tooth's. }
      - *confidence
      - *model
      - *model_version
      - *weights_hash
      - *code_version
      - *result_key

  - name: scores
    description: One row per labelled scan, model and metric; and per tooth, for metrics of single teeth.
    data_tests:
      - unique_together: { name: scores_appear_once, arguments: { columns: [scan_id, model, metric, fdi] } }
    columns:
      - *scan_id
      - *patient_id
      - *cohort
      - { name: fdi, description: The tooth; null for a scan-level metric. }
      - { name: metric, description: The metric's name. }
      - { name: value, description: Null where the metric is undefined. }
      - name: seen
        description: The model or an ancestor trained on a scan of this patient, so the value is biased upward.
      - *model
      - *model_version
      - *weights_hash
      - *code_version
      - *result_key

  - name: other_scores
    description: As `scores`, for the stored results of challengers and former champions.
    columns:
      - *scan_id
      - *patient_id
      - *cohort
      - { name: fdi, description: The tooth; null for a scan-level metric. }
      - { name: metric, description: The metric's name. }
      - { name: value, description: Null where the metric is undefined. }
      - { name: seen, description: That version or an ancestor trained on a scan of this patient. }
      - *model
      - *model_version

  - name: matches
    description: One row per true positive, false positive or false negative, in scans labelled with masks or boxes.
    columns:
      - *scan_id
      - *model
      - *model_version
      - { name: confidence, description: Null for a false negative. }
      - { name: is_real, description: False for a false positive. }
      - { name: predicted_fdi, description: "The predicted number, before any correction." }
      - { name: true_fdi, description: The ground-truth number. }

  - name: quarantine
    description: One row per scan or label that cannot be used as it is.
    columns:
      - name: quarantine_id
        description: "`dentpipe status --reidentify` gives its file."
        data_tests: [unique]
      - *patient_id
      - *cohort
      - *site
      - { name: subject, description: "`scan` or `label`." }
      - { name: step, description: "`intake`, or the asset whose model rejected it." }
      - { name: reason, description: The reason for the rejection., data_tests: [not_null] }
      - { name: remedy, description: The remediation. }
      - { name: quarantined_at, description: When it was rejected. }

  - name: models
    description: One row per registered model, for its champion.
    columns:
      - *model
      - *model_version
      - *weights_hash
      - { name: training_scans, description: How many scans it and its ancestors trained on. }

unit_tests:
  - name: every_scan_of_a_trained_on_patient_is_seen
    model: scores
    given:
      - input: ref('stg_scans')
        rows:
          - { scan_id: trained, patient_id: a }
          - { scan_id: same-patient, patient_id: a }
          - { scan_id: other-patient, patient_id: b }
      - input: ref('stg_champions')
        format: sql
        rows: select 'caries' as model, 1 as model_version, 'w' as weights_hash, ['a'] as seen_patients
      - input: ref('stg_scores')
        format: sql
        rows: >
          select unnest(['same-patient', 'other-patient']) as scan_id, '1' as code_version, 'k' as result_key,
          [{'model': 'caries', 'metric': 'dice', 'value': 0.5::double, 'fdi': null::integer}] as scores
    expect:
      rows:
        - { scan_id: same-patient, seen: true }
        - { scan_id: other-patient, seen: false }
