select evaluation_id, model, challenger_version, champion_version, unnest(comparisons, recursive := true)
from {{ ref('stg_evaluations') }}
