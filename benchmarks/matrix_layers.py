"""Linear algebra for ``xp``, in each contender's own best form. Matrices may be stacked."""


def of_downhill():
    from downhill import symbolic
    from downhill.symbolic import tensor as T
    from downhill.symbolic.library import linalg

    is_aesara = symbolic.NAME == "aesara"
    N, S = linalg("nlinalg"), linalg("slinalg")

    def stacked(function):
        """Aesara has only single matrices."""
        return lambda *args: symbolic.scan(function, args)[0] if is_aesara and args[0].ndim > 2 else function(*args)

    return {
        "cholesky": stacked(S.cholesky),
        "diagonal": stacked(lambda a: T.diagonal(a, axis1=a.ndim - 2, axis2=a.ndim - 1)),
        "eigh": stacked(N.eigh),
        "eye": lambda side, like: T.eye(side, dtype=like.dtype),
        "inv": N.matrix_inverse,
        "logdet": lambda a: T.log(abs(N.det(a))),
        # Aesara's QR has no gradient.
        "orthogonal": lambda a: S.solve(S.cholesky(a.T @ a), a.T).T if is_aesara else N.qr(a, "reduced")[0],
        "singular_values": lambda a: N.svd(a, compute_uv=False),
        "solve": stacked(S.solve),
        "solve_lower": stacked(lambda a, b: S.solve_triangular(a, b, lower=True)),
        "tril": lambda a: a * T.tri(a.shape[-1], dtype=a.dtype),
    }


def of_jax():
    import jax.numpy as jnp
    from jax.scipy.linalg import solve_triangular

    return {
        "cholesky": lambda a: jnp.linalg.cholesky(a, symmetrize_input=False),
        "diagonal": jnp.linalg.diagonal,
        "eigh": lambda a: jnp.linalg.eigh(a, symmetrize_input=False),
        "eye": lambda side, like: jnp.eye(side, dtype=like.dtype),
        "inv": jnp.linalg.inv,
        "logdet": lambda a: jnp.linalg.slogdet(a)[1],
        "orthogonal": lambda a: jnp.linalg.qr(a)[0],
        "singular_values": jnp.linalg.svdvals,
        "solve": jnp.linalg.solve,
        "solve_lower": lambda a, b: solve_triangular(a, b, lower=True),
        "tril": jnp.tril,
    }


def of_torch():
    import torch
    from torch import linalg

    return {
        "cholesky": linalg.cholesky,
        "diagonal": linalg.diagonal,
        "eigh": linalg.eigh,
        "eye": lambda side, like: torch.eye(side, dtype=like.dtype, device=like.device),
        "inv": linalg.inv,
        "logdet": lambda a: linalg.slogdet(a)[1],
        "orthogonal": lambda a: linalg.qr(a)[0],
        "singular_values": linalg.svdvals,
        "solve": linalg.solve,
        "solve_lower": lambda a, b: linalg.solve_triangular(a, b, upper=False),
        "tril": torch.tril,
    }
