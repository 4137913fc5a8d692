{# The mart of a step that has no staging model. `dentpipe.warehouse.project` substitutes the variables. #}
select
    scans.scan_id,
    scans.patient_id,
    scans.cohort,
    unnest(results.entry),
    champions.model,
    champions.model_version,
    champions.weights_hash,
    results.code_version,
    results.result_key
from (
    select scan as scan_id, key as result_key, code_version, unnest("$table") as entry
    from {{ read_source('$step', {
        'scan': 'varchar', 'key': 'varchar', 'code_version': 'varchar', '$table': [$columns]
    }) }}
) as results
join {{ ref('stg_scans') }} as scans using (scan_id)
join {{ ref('stg_champions') }} as champions on champions.model = (map $models)[scans.kind]
