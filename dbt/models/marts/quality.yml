models:
  - name: measures
    description: One row per scan with a current result. Image measures are taken around the predicted teeth.
    columns:
      - &scan_id { name: scan_id, description: "The scan, in `scans`." }
      - &patient_id { name: patient_id, description: The patient's pseudonym and Dagster partition. }
      - &cohort { name: cohort, description: The cohort that the scan was ingested into. }
      - { name: batch_id, description: "Its batch, in `drift`." }
      - { name: sharpness, description: "The ratio of edge gradients after a fine and a coarse blur; 1 is no detail." }
      - { name: noise, description: "As a fraction of the intensity difference between soft tissue and teeth." }
      - { name: contrast, description: "The intensity difference between teeth and their surroundings, on that scale." }
      - { name: tooth_range, description: "The interquartile range of intensity inside the teeth, on that scale." }
      - { name: tooth_grey, description: "The median in teeth: as stored for CBCT, and from 0 to 1 for X-rays." }
      - { name: soft_grey, description: "Likewise for soft tissue; in X-rays, the darkest 5%." }
      - { name: spacing_mm, description: "The largest voxel dimension; for X-rays, estimated from the size of the teeth." }
      - { name: teeth, description: The predicted tooth count. }
      - { name: confidence, description: Their mean confidence. }
      - { name: lesions_per_tooth, description: For X-rays. }

  - name: findings
    description: One row per finding of a quality check on a scan's current result.
    columns:
      - *scan_id
      - *patient_id
      - *cohort
      - { name: check_name, description: "The check in Dagster, such as `scan_quality`." }
      - { name: rule, description: "The rule within the check, such as `blur`." }
      - { name: message, description: "The finding, with its measured values." }
      - { name: teeth, description: "The FDI numbers that it concerns, as predicted." }
      - { name: failed, description: False for a note. }
      - { name: reviewed, description: The scan's reviewer was shown this finding. }

  - name: reviews
    description: One row per reviewed scan, for its latest review.
    columns:
      - *scan_id
      - *patient_id
      - *cohort
      - name: verdict
        description: "`accepted`, `rejected` or `corrected`."
        data_tests:
          - accepted_values:
              name: verdicts_are_known
              arguments: { values: [accepted, rejected, corrected] }
      - { name: note, description: The reviewer's free text. }
      - { name: reviewer, description: "The reviewer's name, if any." }
      - { name: reviewed_at, description: When it was submitted. }
      - { name: is_current, description: False once another model or code version has made the scan's result. }
      - { name: weights, description: The weights hash of each model whose result was reviewed. }
      - { name: corrections, description: How many teeth the reviewer numbered. }
      - { name: label_kinds, description: The kinds of training label that an accepted result became. }
      - { name: label_origin, description: The provenance of that label. It is never used for scoring. }

  - name: review_queue
    description: >
      One row per scan that awaits review: it has none, it has a failure that its reviewer did not see, or it was
      rejected and has a new result.
    columns:
      - name: scan_id
        description: "The scan, in `scans`."
        data_tests: [unique]
      - *patient_id
      - *cohort
      - { name: failures, description: The messages of its failed findings that nobody has reviewed. }
      - { name: doubt, description: "Their number, plus one minus the mean confidence of its five least confident teeth." }

  - name: drift
    description: One row per batch and measure. A batch is the scans of one ingestion from one scanner of a site.
    data_tests:
      - unique_together: { name: batches_appear_once, arguments: { columns: [batch_id, measure] } }
    columns:
      - { name: batch_id, description: "`measures` has its scans." }
      - { name: site, description: The hospital. }
      - { name: kind, description: "`cbct` or `xray`." }
      - { name: scanner, description: "Manufacturer and model, if the files have them." }
      - { name: began_at, description: When its first scan was ingested. }
      - { name: scans, description: The scan count. }
      - { name: role, description: "`reference`, `compared`, `collecting` (too small yet) or `earlier` (than any reference)." }
      - { name: reference_id, description: The batch that it is compared with. }
      - { name: measure, description: "A column of `measures`." }
      - { name: quartiles, description: "The lower quartile, median and upper quartile." }
      - { name: reference_quartiles, description: Those of the reference. }
      - { name: distance, description: "The Kolmogorov-Smirnov statistic between the two, from 0 to 1." }
      - { name: distance_limit, description: The drift threshold. }
      - { name: drifted, description: The distance is over the limit. }
