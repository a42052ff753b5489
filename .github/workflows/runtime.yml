name: ONNX Runtime

on:
  pull_request:
  push:
    branches: [main, master]
  release:
    types: [published]

permissions:
  contents: read

jobs:
  runtime:
    uses: ./.github/workflows/ortbuild.yml
    with:
      recipe: .ci/recipe.toml
      requirement: "./checkout[s3,taskcluster]"
    secrets: inherit
