select * rename (
    id as evaluation_id, "at" as evaluated_at, challenger as challenger_version, champion as champion_version
)
from {{ read_source('evaluations', {
    'id': 'varchar', 'at': 'timestamptz', 'model': 'varchar', 'challenger': 'integer', 'champion': 'integer',
    'cohorts': ['varchar'], 'scans': 'integer', 'champion_seconds': 'double', 'challenger_seconds': 'double',
    'passed': 'boolean', 'checks': [{'name': 'varchar', 'passed': 'boolean', 'detail': 'varchar'}],
    'comparisons': [{
        'dimension': 'varchar', 'subgroup': 'varchar', 'metric': 'varchar', 'gated': 'boolean', 'patients': 'integer',
        'champion_mean': 'double', 'champion_low': 'double', 'champion_high': 'double',
        'challenger_mean': 'double', 'challenger_low': 'double', 'challenger_high': 'double',
        'difference': 'double', 'difference_low': 'double', 'difference_high': 'double', 'p_value': 'double'
    }]
}) }}
