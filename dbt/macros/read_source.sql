{# Select a source's JSON Lines as `columns`. The types are explicit, so that an empty source has a schema. #}
{% macro read_source(table, columns) -%}
    (select unnest(json_transform(json, '{{ tojson(columns) }}')) from {{ source('store', table) }})
{%- endmacro %}
