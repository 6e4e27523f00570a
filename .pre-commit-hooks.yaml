- id: shardflow-check
  name: Dataset matches its manifest
  description: Give the manifest and then the arguments of `shardflow index`, as `args`.
  entry: shardflow index --check
  language: python
  pass_filenames: false
  # Data is often outside Git, and a deletion names no file.
  always_run: true
