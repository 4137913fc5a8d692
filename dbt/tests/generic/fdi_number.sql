{# Permanent teeth are 1-8 in quadrants 1-4, and primary teeth are 1-5 in quadrants 5-8. #}
{% test fdi_number(model, column_name) %}
select * from {{ model }}
where
    {{ column_name }} // 10 not between 1 and 8
    or {{ column_name }} % 10 not between 1 and if({{ column_name }} < 50, 8, 5)
{% endtest %}
