import os
import sys

if __name__ == "__main__":
    # `python -m` puts the working directory first, where the `hrl` command would not look at all.
    if sys.path and sys.path[0] == os.getcwd() and not sys.flags.safe_path:  # noqa: PTH109
        del sys.path[0]

    from hrl.cli import main

    main()
