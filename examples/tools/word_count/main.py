"""Count the words in a text."""

import json
import sys


def main() -> None:
    arguments = json.load(sys.stdin)
    json.dump({"words": len(arguments["text"].split())}, sys.stdout)


if __name__ == "__main__":
    main()
