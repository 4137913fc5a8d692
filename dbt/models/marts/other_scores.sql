select
    scans.scan_id,
    scans.patient_id,
    scans.cohort,
    score_rows.* exclude (scan_id) replace (if(isfinite(value), value, null) as value)
from (
    select scan_id, model_version, seen, unnest(scores, recursive := true) from {{ ref('stg_other_scores') }}
) as score_rows
join {{ ref('stg_scans') }} as scans using (scan_id)
