with failures as (
    select scan_id, list(message order by check_name, message) as failures
    from {{ ref('findings') }}
    where failed and not reviewed
    group by scan_id
),

lowest_confidence as (
    select scan_id, list_avg(min(confidence, 5)) as confidence from {{ ref('teeth') }} group by scan_id
)

select
    measures.scan_id,
    measures.patient_id,
    measures.cohort,
    coalesce(failures.failures, []) as failures,
    coalesce(len(failures.failures), 0) + 1 - coalesce(lowest_confidence.confidence, 0) as doubt
from {{ ref('measures') }} as measures
left join failures using (scan_id)
left join lowest_confidence using (scan_id)
left join {{ ref('reviews') }} as reviews using (scan_id)
where
    failures.scan_id is not null
    or reviews.scan_id is null
    or (reviews.verdict = 'rejected' and not reviews.is_current)
