name: dentpipe
profile: dentpipe

flags:
  send_anonymous_usage_stats: false

models:
  dentpipe:
    staging:
      # The views read temporary files, so they are created in an in-memory database.
      +materialized: view
      +database: staging
    marts:
      +materialized: table
      +persist_docs: { relation: true, columns: true }
