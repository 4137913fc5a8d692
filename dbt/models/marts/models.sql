select * exclude (seen_patients) from {{ ref('stg_champions') }}
