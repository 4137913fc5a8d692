select scans.scan_id, scans.patient_id, scans.cohort, quality.batch_id, unnest(quality.measures)
from {{ ref('stg_quality') }} as quality
join {{ ref('stg_scans') }} as scans using (scan_id)
