"""Aliases: Theano's names for what the libraries keep under another. The first that a module has is served."""

_SPARSE_OPERANDS = {"SS": "SparseSparse", "SD": "SparseDense", "SV": "SparseDenseVector", "SSData": "SparseSparseData"}
_SPARSE_OPERATIONS = "Add StructuredAdd Equal NotEqual LessThan GreaterThan LessEqual GreaterEqual"

RENAMED = {
    # Graphs and their rewriting.
    "PureOp": "Op",
    "PureType": "Type",
    "scratchpad": "Scratchpad",
    "VM_Linker": "VMLinker",
    "Optimizer": "GraphRewriter",
    "optimizer": "graph_rewriter",
    "SeqOptimizer": "SequentialGraphRewriter",
    "LocalOptimizer": "NodeRewriter",
    "local_optimizer": "node_rewriter",
    "LocalOptGroup": "SequentialNodeRewriter",
    "OpSub": "SubstitutionNodeRewriter",
    "OpRemove": "RemovalNodeRewriter",
    "PatternSub": "PatternNodeRewriter",
    "NavigatorOptimizer": "NodeProcessingGraphRewriter",
    "TopoOptimizer": "WalkingGraphRewriter",
    "OpKeyOptimizer": "OpKeyGraphRewriter",
    "EquilibriumOptimizer": "EquilibriumGraphRewriter",
    "DB": "RewriteDatabase",
    "Query": "RewriteDatabaseQuery",
    "scan_args": "ScanArgs",
    # Scalars.
    "Scalar": "ScalarType",
    "abs_": "abs",
    "inv": "reciprocal",
    "Inv": "Reciprocal",
    "sgn": "sign",
    "Sgn": "Sign",
    "sqr": "square",
    "true_div": "true_divide",
    "TrueDiv": "TrueDivide",
    "int_div": "floor_divide",
    "floor_div": "floor_divide",
    "IntDiv": "FloorDivide",
    "maximum": "scalar_maximum",
    "Maximum": "ScalarMaximum",
    "minimum": "scalar_minimum",
    "Minimum": "ScalarMinimum",
    # Tensors.
    "AdvancedBooleanSubtensor": "AdvancedSubtensor",
    "AdvancedBooleanIncSubtensor": "AdvancedIncSubtensor",
    "CAReduceDtype": "CAReduce",
    "ScalarSharedVariable": "TensorSharedVariable",
    # Sparse matrices.
    "SparseType": "SparseTensorType",
    **{f"Mul{short}": f"Multiply{long} {long}Multiply" for short, long in _SPARSE_OPERANDS.items()},
    **{
        f"{operation}{short}": f"{operation}{long}"
        for operation in _SPARSE_OPERATIONS.split()
        for short, long in _SPARSE_OPERANDS.items()
    },
}
