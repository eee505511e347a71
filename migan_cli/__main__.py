import sys

from migan_cli.main import main

sys.exit(main())
