"""Print the CMake options that a tree's own build.py generates: upstream_command.py TREE < CHOICES.json

Each choice is the host that build.py is to believe that it is on, and its arguments.
With --flags after TREE, print how many values each of its flags takes.
"""

import argparse
import contextlib
import io
import json
import logging
import sys
import tempfile
from unittest import mock

sys.path.insert(0, f"{sys.argv[1]}/tools/ci_build")
import build


def options(host, arguments, folder):
    commands = []
    common = ["--update", "--skip_submodule_sync", "--allow_running_as_root", "--build_dir", folder]
    common += ["--cmake_path", sys.executable, "--ctest_path", sys.executable]
    if host == "windows":
        common.remove("--allow_running_as_root")
    with (
        mock.patch.multiple(
            build,
            is_windows=lambda: host == "windows",
            is_macOS=lambda: host == "macos",
            is_linux=lambda: host == "linux",
            run_subprocess=lambda command, **_: commands.append(command),
            setup_dml_build=lambda *_: None,
            setup_cuda_vars=lambda args: (args.cuda_home or folder, args.cudnn_home or folder),
            setup_tensorrt_vars=lambda _: folder,
        ),
        mock.patch.dict(sys.modules, reduce_op_kernels=mock.Mock()),
        mock.patch("platform.machine", lambda: "AMD64" if host == "windows" else "x86_64"),
        mock.patch(
            "sys.argv", ["build.py", *(folder if word == "DIR" else word for word in arguments), *common]
        ),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        build.main()
    pairs = (word[2:].partition("=") for word in commands[-1] if word.startswith("-D"))
    return {name: value.replace(folder, "DIR") for name, _, value in pairs}


def flags():
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True) as parse:
        parse.return_value.enable_cuda_nhwc_ops = False
        build.parse_arguments()
    actions = parse.call_args.args[0]._actions
    return {action.option_strings[-1]: str(1 if action.nargs is None else action.nargs) for action in actions}


logging.disable()
if "--flags" in sys.argv:
    json.dump(flags(), sys.stdout)
    sys.exit()
with tempfile.TemporaryDirectory() as scratch:
    json.dump([options(host, arguments, scratch) for host, arguments in json.load(sys.stdin)], sys.stdout)
