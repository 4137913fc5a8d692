select
    evaluations.* exclude (comparisons),
    main_metric.patients,
    main_metric.metric,
    main_metric.champion_mean,
    main_metric.challenger_mean,
    main_metric.difference,
    main_metric.difference_low,
    main_metric.difference_high,
    main_metric.p_value
from {{ ref('stg_evaluations') }} as evaluations
join {{ ref('comparisons') }} as main_metric using (evaluation_id)
where main_metric.dimension = 'overall' and main_metric.gated
