select
    scans.scan_id,
    scans.patient_id,
    scans.cohort,
    reviews.* exclude (scan_id),
    if(reviews.label_kinds is null, null, 'model-labelled, accepted in review') as label_origin
from {{ ref('stg_reviews') }} as reviews
join {{ ref('stg_scans') }} as scans using (scan_id)
