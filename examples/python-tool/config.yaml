# mitten call --config examples/python-tool/config.yaml top_words text="to be or not to be"
tools:
  # It sees its own code and the system, and nothing of yours.
  - name: top_words
    use: "text_tools:top_words"
    path: ./src

  - name: count_lines
    use: "text_tools:count_lines"
    path: ./src
    workspace: read
    policy: {timeout: 10s}
