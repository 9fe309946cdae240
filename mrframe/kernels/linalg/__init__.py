"""The implementation of `mr.linalg`: matrix products and closures over semirings.

From the top down:

    closure           repeated squaring
    elements          a user's matrices, checked and converted
    matrices, sparse  their products, and SciPy's compressed rows
    semiring_codegen  a compiled semiring's loops, and their source code
"""
