name: softrdma
description: Install softrdma, and let `softrdma cluster` make its hosts

runs:
  using: composite
  steps:
    - id: source
      name: Identify the source
      shell: bash
      run: |
        cd "$GITHUB_ACTION_PATH"
        digest=$(find Cargo.* crates -type f -print0 | sort -z | xargs -0 sha256sum | sha256sum | cut -c1-32)
        echo "key=softrdma-$(uname -m)-$(getconf GNU_LIBC_VERSION | tr ' ' -)-$digest" >> "$GITHUB_OUTPUT"
    - id: cache
      uses: actions/cache@v4
      with:
        path: ${{ runner.temp }}/softrdma
        key: ${{ steps.source.outputs.key }}
    - name: Build
      if: steps.cache.outputs.cache-hit != 'true'
      shell: bash
      run: |
        rustup toolchain install 1.95 --profile minimal --no-self-update
        cargo +1.95 install --locked --path "$GITHUB_ACTION_PATH/crates/cli" --root "$RUNNER_TEMP/softrdma"
    - name: Put it on the path, and allow user namespaces
      shell: bash
      run: |
        echo "$RUNNER_TEMP/softrdma/bin" >> "$GITHUB_PATH"
        # Since 24.04, Ubuntu keeps them from ordinary users.
        if [ "$(sysctl -ne kernel.apparmor_restrict_unprivileged_userns)" = 1 ]; then
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
        fi
