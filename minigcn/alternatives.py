"""What to write in place of those PyTorch names that minigcn does not have."""

_ALTERNATIVES = {
    "cuda mps": "Tensors are always on the CPU. To predict on a GPU, use export_onnx.",
    "half bfloat16 float16 type": "Use .float(), .double(), .long() or .bool().",
    "FloatTensor DoubleTensor LongTensor BoolTensor": "Use minigcn.tensor(data, dtype).",
    "einsum tensordot": "Write it with @, permute, * and sum.",
    "linalg": "Use x.norm(), or np.linalg on x.data, which gives no gradient.",
    "Generator": "Use minigcn.manual_seed(n).",
    "normal": "Use mean + std * minigcn.randn(size).",
    "bernoulli": "Use (minigcn.rand_like(p) < p).float().",
    "save": "Use pickle: a state_dict holds only NumPy arrays and Python values.",
    "register_hook": "Use retain_grad(), or backward_steps() to visit each gradient.",
    "values indices": "For the pair (values, indices), call x.max(dim=...) or x.sort().",
    "kaiming_uniform_ kaiming_normal_": (
        "A weight has shape (in, out) here. Use normal_(w, std=(2 / w.shape[0]) ** 0.5)."
    ),
}


def make_attribute_error(owner: str, name: str, default: str = "") -> AttributeError:
    """`default` is the advice for a name that has no alternative of its own."""
    advice = next((text for names, text in _ALTERNATIVES.items() if name in names.split()), default)
    return AttributeError(
        f"{owner} has no attribute {name!r}. {advice or f'dir({owner}) lists its names.'}"
    )
