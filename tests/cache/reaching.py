"""Programs whose `task` returns something else when the `N` in them is another number.

Each is the text of `jobs.py`, and after each `--- name` that of another file.
"""

REACHED = {
    "body": "def task(): return N",
    "constant": "LIMIT = {'a': [N]}\ndef task(): return LIMIT",
    "computed constant": "def f(): return N\nLIMIT = f()\ndel f\ndef task(): return LIMIT",
    "default": "def task(x=N): return x",
    "keyword default": "def task(*, x=N): return x",
    "inner function": "K = N\ndef task(): return [(lambda: K)() for _ in 'a']",
    "closure": "def make(k): return lambda: k\ntask = make(N)",
    "recursion": """
        def odd(n): return even(n - 1) if n else N
        def even(n): return odd(n - 1)
        def task(): return odd(2)""",
    "function attribute": "def f(): ...\nf.k = N\ndef task(): return f.k",
    "imported name": "from lib import f\ndef task(): return f()\n--- lib.py\ndef f(): return N",
    "module attribute": "import a.b\ndef task(): return a.b.K\n--- a/b.py\nK = N",
    "either module": """
        import lib, lib2
        def task(x=1): return (lib if x else lib2).K
        --- lib.py
        K = N
        --- lib2.py
        K = 0""",
    "whole module": "import lib\ndef task(): return getattr(lib, 'K')\n--- lib.py\nK = N",
    "module's __getattr__": """
        import lib
        def task(): return lib.K
        --- lib.py
        def __getattr__(name):
            if name == 'K': return N
            raise AttributeError(name)""",
    "globals()": "K = N\ndef task(): return globals()['K']",
    "lazy import": "def task():\n import lib\n return lib.K\n--- lib.py\nK = N",
    "lazy name": "def task():\n from a.b import K\n return K\n--- a/b.py\nK = N",
    "lazy relative import": """
        from a.b import task
        --- a/__init__.py
        --- a/b.py
        def task():
            from . import c
            return c.K
        --- a/c.py
        K = N""",
    "lazy plugin": """
        PLUGINS = []
        def load():
            from lib import jobs
        def task(plugins=PLUGINS):
            load()
            return plugins[0]()
        --- lib.py
        from jobs import PLUGINS
        jobs = None
        PLUGINS.append(lambda: N)""",
    "decorator": """
        import functools
        def plus(f):
            @functools.wraps(f)
            def wrapper(): return f() + N
            return wrapper
        @plus
        def task(): return 0""",
    "lru_cache": "import functools\n@functools.cache\ndef f(): return N\ndef task(): return f()",
    "contextmanager": """
        from contextlib import contextmanager
        @contextmanager
        def f(): yield N
        def task():
            with f() as k: return k""",
    "singledispatch": """
        from functools import singledispatch
        @singledispatch
        def f(x): ...
        @f.register
        def _(x: int): return N
        def task(): return f(0)""",
    "partial": "from functools import partial\ntask = partial(max, 0, N)",
    "bound built-in": "get = {0: N}.get\ndef task(): return get(0)",
    "set": "KINDS = {'a', 'b', 'N'}\ndef task(): return sorted(KINDS)",
    "pattern": "import re\nP = re.compile('a{N}')\ndef task(): return P.pattern",
    "path": """
        from pathlib import Path
        DATA = Path(__file__).parent / 'N.csv'
        def task(): return DATA.name""",
    "base class": """
        import abc
        class A(abc.ABC):
            @property
            def k(self): return N
        class B(A): ...
        def task(): return B().k""",
    "class method": """
        class A:
            @classmethod
            def f(cls): return cls.g()
            @staticmethod
            def g(): return N
        def task(): return A.f()""",
    "instance": """
        import logging, threading
        class A:
            def __init__(self, k):
                self.k, self.lock, self.log = k, threading.Lock(), logging.getLogger()
            def __call__(self): return self.k
        task = A(N)""",
    "state that is not copied": """
        class A:
            def __getstate__(self): return {}
        a = A()
        a.k = N
        def task(): return a.k""",
    "dataclass": """
        from dataclasses import dataclass, field
        @dataclass(slots=True)
        class A:
            k: list[int] | None = field(default_factory=lambda: [N])
        def task(): return A().k""",
    "enum": "import enum\nclass E(enum.Enum):\n A = N\ndef task(): return E.A.value",
    "named tuple": """
        from typing import NamedTuple
        class A(NamedTuple):
            k: int = N
        def task(): return A().k""",
    "pydantic model": """
        from pydantic import BaseModel, field_validator
        class A(BaseModel):
            k1: int = 0
            k2: int = 0
            @field_validator('kN')
            def negated(cls, k): return -k
        def task(): return A(k1=1, k2=1).k1""",
    "msgspec struct": "import msgspec\nclass A(msgspec.Struct):\n k: int = N\ntask = lambda: A().k",
    "annotation": """
        from __future__ import annotations
        import typing
        class A:
            k = N
        def task(a: list[A] = ()):
            return typing.get_type_hints(task)['a'].__args__[0].k""",
    "celery task": """
        from celery import Celery
        app = Celery(set_as_current=False)
        @app.task(shared=False)
        def f(): return N
        def task(): return f()""",
    "array": "import numpy as np\nW = np.full(5000, N)[::2]\ndef task(): return int(np.sum(W))",
    "seed": "import random\nrandom.seed(N)\ndef task(): return random.random()",
    "NumPy's seed": "from numpy.random import rand, seed\nseed(N)\ndef task(): return rand()",
    "seed in a helper": """
        from random import random, seed
        def set_up(k): seed(k)
        SEED = N
        if SEED:
            set_up(SEED)
        def task(): return random()""",
    "seed in an imported module": """
        import lib, random
        def task(): return random.random()
        --- lib.py
        import random
        random.seed(N)""",
    "variable": """
        import os
        os.environ.update(REACHED_BY_A_TASK=open(__file__).read()[-2])
        def task(): return os.environ['REACHED_BY_A_TASK']  # N""",
    "seed from an object": """
        import random, types
        CONFIG = types.SimpleNamespace(seed=N)
        random.seed(CONFIG.seed)
        def task(): return random.random()""",
    "seed two imports away": """
        import lib, random
        def task(): return random.random()
        --- lib.py
        import lib2
        --- lib2.py
        import random
        random.seed(N)""",
}

NAMES_A_VARIABLE = [
    "import os\ndef task(): return os.environ['SSH_REGION']",
    "import os\ndef task(): return os.environ.get('SSH_REGION', 'none')",
    "def task():\n import os\n return os.getenv('SSH_REGION')",
    "import os, random\nrandom.seed(os.environ['SSH_REGION'])\ntask = lambda: random.random()",
]
"""These return something else when the variable `SSH_REGION` changes."""

CALLERS = {
    "main program": "random.seed(int(sys.argv[1]))\nreport()",
    "function that runs it": """
        def main():
            options = types.SimpleNamespace(seed=sys.argv[1])
            random.seed(options.seed)
            report()
        sys.exit(main())""",
    "helper that has returned": """
        def prepare(seed):
            import random as chance
            chance.seed(seed)
        prepare(sys.argv[1])
        report()""",
}
"""Main programs that seed `random` with their argument, and then run a workflow."""

UNREACHED = {
    "neighbour": "def other(): return N\ndef task(): return 0",
    "constant": "K, L = 0, N\ndef task(): return K",
    "comment": "def task():\n # N\n return 0",
    "neighbour in a helper": """
        import lib
        def task():
            from lib import f
            return lib.f() + f()
        --- lib.py
        def f(): return 0
        def g(): return N""",
    "workflow": """
        import sys
        from dagexec import Workflow
        def task(): return 0
        def other(): return N
        flow = Workflow()
        flow.add('other', other, retry=N)
        if __name__ == '__main__':
            sys.exit(other())""",
}

IN_DOUBT = {
    "eval": "def task(): return eval('1')",
    "import_module": "from importlib import import_module as load\ndef task(): load('lib')",
    "sys.modules": "import sys\ndef task(): return sys.modules['lib']",
    "__subclasses__": "class A: ...\ndef task(): return A.__subclasses__()",
    "whether NUMBERS has changed": "NUMBERS = (n for n in 'ab')\ndef task(): return next(NUMBERS)",
}
