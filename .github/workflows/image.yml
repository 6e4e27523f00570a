name: Image

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
    paths: [Dockerfile, .dockerignore]

permissions:
  contents: read

jobs:
  image:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - run: docker build --tag shardflow .
      - run: docker run --rm shardflow --version
      - run: docker run --rm --volume "$PWD:/data:ro" shardflow verify --manifest examples/manifest.json
