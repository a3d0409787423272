"""Compiles kernels with the installed NVRTC, which needs no GPU.

`pytest --emulate --list-kernels FILE` writes the list: the kernels that the suite launches.
"""

import argparse
import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from jaxgpu._core import native


def one_of_each_file(kernels):
    groups = itertools.groupby(kernels, lambda kernel: kernel.partition("<")[0])
    return [list(group)[-1] for _, group in groups]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("list", type=Path, help="a file with a kernel's name on each line")
    parser.add_argument("architectures", type=int, nargs="+", help="such as 90, for sm_90")
    parser.add_argument("--sample", action="store_true", help="take one kernel of each source file")
    options = parser.parse_args()
    kernels = sorted(set(options.list.read_text().splitlines()))
    sources = {path.stem for path in Path(__file__).parents[1].glob("ffi/ops/*/*.cu")}
    if missing := sources - {kernel.partition("<")[0] for kernel in kernels}:
        raise SystemExit(f"No test launched {', '.join(sorted(missing))}.")
    if options.sample:
        kernels = one_of_each_file(kernels)
    compiler = native.load_compiler()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for architecture in options.architectures:
            cubins = pool.map(compiler.compile, kernels, itertools.repeat(architecture))
            for kernel, cubin in zip(kernels, cubins, strict=True):
                assert cubin.startswith(b"\x7fELF"), kernel
                # Some cards emulate an instruction by a call into the driver, which is very slow.
                assert b"__cuda_syscall" not in cubin, kernel
            version = native.dotted(compiler.version)
            print(f"NVRTC {version} compiled {len(kernels)} kernels for sm_{architecture}.")


if __name__ == "__main__":
    main()
