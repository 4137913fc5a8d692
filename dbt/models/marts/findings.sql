select scans.scan_id, scans.patient_id, scans.cohort, finding_rows.* exclude (scan_id) rename ("check" as check_name)
from (select scan_id, unnest(findings, max_depth := 2) from {{ ref('stg_quality') }}) as finding_rows
join {{ ref('stg_scans') }} as scans using (scan_id)
