"""An export is built and verified on the CPU. A GPU rounds products to TF32, and has kernels that a server may lack."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from tfq.nn.policy import Policy
from tfq.nn.runtime.backend import tf
from tfq.nn.runtime.internals import layers_of


def on_cpu() -> AbstractContextManager[None]:
    """For eager work and new variables. A graph that is traced inside names no device, so it runs anywhere."""
    return tf.device("/CPU:0")


@contextmanager
def without_cudnn(policy: Policy) -> Iterator[None]:
    """Keras gives an LSTM or a GRU cuDNN's kernel whenever the process has a GPU, whatever the device in use."""
    networks = [policy.network, *([policy.critic] if policy.critic else [])]
    with ExitStack() as restore:
        for network in networks:
            for layer in layers_of(network.model):
                if getattr(layer, "use_cudnn", False):
                    restore.callback(setattr, layer, "use_cudnn", layer.use_cudnn)
                    layer.use_cudnn = False
        yield
