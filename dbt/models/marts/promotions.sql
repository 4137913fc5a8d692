select * from {{ ref('stg_promotions') }}
