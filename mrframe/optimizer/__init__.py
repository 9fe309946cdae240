"""Rules that rewrite a logical plan into a cheaper one with the same result. Each has a file."""

from mrframe.optimizer.distinct_to_reduce import distinct_to_reduce
from mrframe.optimizer.flatten_unions import flatten_unions
from mrframe.optimizer.limit_sort import limit_sort
from mrframe.optimizer.prune_columns import prune_columns
from mrframe.optimizer.reuse_partitioning import reuse_partitioning
from mrframe.optimizer.reuse_subplans import reuse_subplans
from mrframe.plan.node import Plan

RULES = (
    flatten_unions,
    limit_sort,
    reuse_subplans,  # after every rule that adds or removes a use of a node
    prune_columns,
    distinct_to_reduce,
    reuse_partitioning,  # last, as it judges the operators that will run
)


def optimize(plan: Plan) -> Plan:
    for rule in RULES:
        plan = rule(plan)
    return plan
