from jitfuse.ir.onednn import Call


def native_step(call: Call):
    from jitfuse.lower.onednn_step import _native_step

    return _native_step(call)[0]
