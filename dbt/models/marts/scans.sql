select
    scans.*,
    predictions.view,
    len(predictions.teeth) as teeth,
    len(caries.lesions) as lesions,
    list_concat(predictions.notes, caries.notes) as notes,
    greatest(predictions.computed_at, caries.computed_at) as processed_at,
    reviews.verdict as review
from {{ ref('stg_scans') }} as scans
left join {{ ref('stg_tooth_predictions') }} as predictions using (scan_id)
left join {{ ref('stg_caries_masks') }} as caries using (scan_id)
left join {{ ref('stg_reviews') }} as reviews using (scan_id)
