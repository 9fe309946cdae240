"""What `mr.linalg` calls.

From the top down:

    closure                             repeated squaring
    elements                            a user's matrices, checked and converted
    matrices, sparse                    their products, and SciPy's compressed rows
    semiring_loops, semiring_authoring  a compiled semiring's loops, and their source code
"""
