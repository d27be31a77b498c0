name: word_count
description: Count the words in a text.
parameters:
  type: object
  properties:
    text: {type: string, description: the text to count}
  required: [text]
  additionalProperties: false
run: [python3, main.py]
