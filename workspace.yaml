load_from:
  - python_module:
      module_name: dmesh_dagster.definitions
      location_name: dmesh
