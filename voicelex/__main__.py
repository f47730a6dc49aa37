"""Entry point of `python -m voicelex`."""

import sys

from voicelex.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
