- id: dmesh-gate
  name: dmesh gate
  description: Stops a commit whose contract changes no approval could let through.
  entry: dmesh gate --allow-waiting
  language: python
  pass_filenames: false
  always_run: true # a commit that only deletes a contract gives pre-commit no file to match
