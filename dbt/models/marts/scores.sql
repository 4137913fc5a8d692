with score_rows as (
    select scan_id, code_version, result_key, unnest(scores, recursive := true) from {{ ref('stg_scores') }}
),

training_patients as (
    select model, unnest(seen_patients) as patient_id from {{ ref('stg_champions') }}
)

select
    scans.scan_id,
    scans.patient_id,
    scans.cohort,
    score_rows.fdi,
    score_rows.metric,
    if(isfinite(score_rows.value), score_rows.value, null) as value,
    training_patients.patient_id is not null as seen,
    champions.model,
    champions.model_version,
    champions.weights_hash,
    score_rows.code_version,
    score_rows.result_key
from score_rows
join {{ ref('stg_scans') }} as scans on scans.scan_id = score_rows.scan_id
join {{ ref('stg_champions') }} as champions on champions.model = score_rows.model
left join training_patients
    on training_patients.model = score_rows.model and training_patients.patient_id = scans.patient_id
