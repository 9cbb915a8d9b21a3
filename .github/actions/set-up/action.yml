name: Set up
description: Python, tox, and room for the images
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "3.11"
    - name: Install tox
      shell: bash
      run: python -m pip install tox
    - name: Make room on a hosted runner
      if: runner.environment == 'github-hosted'
      shell: bash
      run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
    - name: Place archdiff's cache
      shell: bash
      run: echo "ARCHDIFF_CACHE=$RUNNER_TEMP/archdiff" >> "$GITHUB_ENV"
