"""A factory made from a user's one instance of an environment."""

from typing import Any

import cloudpickle


class Copier:
    """Every run and every evaluation starts from its own copy of the instance."""

    def __init__(self, instance: Any) -> None:
        self.instance = instance

    def __call__(self) -> Any:
        return cloudpickle.loads(cloudpickle.dumps(self.instance))
