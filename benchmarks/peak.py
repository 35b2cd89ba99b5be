"""The processor's best rate on large matrix products, to hold the other figures against."""

import timeit

import torch

SIDE = 2048


def main() -> None:
    left = torch.randn(SIDE, SIDE)
    packed, half, small = left.to_mkldnn(), left.bfloat16(), left.to(torch.int8)
    products = {
        "fp32, PyTorch's default library": lambda: left @ left,
        "fp32, oneDNN": lambda: torch.nn.functional.linear(packed, packed),
        "bf16": lambda: half @ half,
        "int8": lambda: torch._int_mm(small, small),
    }
    for name, product in products.items():
        seconds = min(timeit.repeat(product, number=1, repeat=8))
        rate = 2 * SIDE**3 / seconds / 1e9
        print(f"{name}: {rate:.0f} G operations a second on {torch.get_num_threads()} threads")


if __name__ == "__main__":
    main()
