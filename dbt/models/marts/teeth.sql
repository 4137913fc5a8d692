with predictions as (
    select * exclude (teeth, notes), unnest(teeth, max_depth := 2) from {{ ref('stg_tooth_predictions') }}
)

select
    scans.scan_id,
    scans.patient_id,
    scans.cohort,
    scans.kind,
    predictions.label,
    predictions.fdi,
    coalesce(predictions.predicted_label != predictions.label, false) as corrected,
    if(corrected, if(predictions.predicted_label < 100, predictions.predicted_label, null), predictions.fdi) as predicted_fdi,
    predictions.type,
    predictions.confidence,
    predictions.box,
    predictions.centroid_mm,
    predictions.volume_mm3,
    predictions.length_mm,
    predictions.metal,
    champions.model,
    champions.model_version,
    champions.weights_hash,
    predictions.code_version,
    predictions.result_key
from predictions
join {{ ref('stg_scans') }} as scans using (scan_id)
join {{ ref('stg_champions') }} as champions on champions.model = predictions.kind || '-teeth'
