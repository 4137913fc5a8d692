with predictions as (
    select *, unnest(lesions) as lesion, generate_subscripts(lesions, 1) as lesion_number
    from {{ ref('stg_caries_masks') }}
)

select
    scans.scan_id,
    scans.patient_id,
    scans.cohort,
    predictions.lesion_number,
    unnest(predictions.lesion),
    champions.model,
    champions.model_version,
    champions.weights_hash,
    predictions.code_version,
    predictions.result_key
from predictions
join {{ ref('stg_scans') }} as scans using (scan_id)
join {{ ref('stg_champions') }} as champions on champions.model = 'caries'
