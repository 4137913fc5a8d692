load_from:
  - python_module:
      module_name: dentpipe.defs.definitions
      location_name: dentpipe
