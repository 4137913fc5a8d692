# `dentpipe.warehouse.project` adds a source for each step that declares a table.
sources:
  - name: store
    description: The store's current state, written as JSON Lines before each build. `asset` is the Dagster asset.
    config:
      meta:
        external_location: "read_ndjson_objects('{name}.jsonl')"
    tables:
      - { name: scans, config: { meta: { asset: raw_scans } } }
      - { name: quarantine, config: { meta: { asset: raw_scans } } }
      - { name: other_scores, config: { meta: { asset: scores } } }
      - { name: quality, config: { meta: { asset: quality } } }
      - { name: reviews, config: { meta: { asset: quality } } }
      - { name: drift, config: { meta: { asset: quality } } }
      - { name: champions, config: { meta: { asset: champions } } }
      - { name: evaluations, config: { meta: { asset: evaluations } } }
      - { name: promotions, config: { meta: { asset: champions } } }
      - { name: versions, config: { meta: { asset: champions } } }
