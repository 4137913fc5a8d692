select * rename ("real" as is_real, predicted as predicted_fdi, truth as true_fdi)
from (
    select *
    from (select scan_id, unnest(matches, recursive := true) from {{ ref('stg_scores') }})
    join (select model, model_version from {{ ref('stg_champions') }}) using (model)
    union all by name
    select scan_id, model_version, unnest(matches, recursive := true) from {{ ref('stg_other_scores') }}
)
