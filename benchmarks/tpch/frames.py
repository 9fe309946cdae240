"""The same questions as Frames, with the filters after the joins, where the SQL has them.

Each takes `read`, which gives a table by its name.
"""

from datetime import date

import mrframe as mr
from mrframe import c

REVENUE = c.l_extendedprice * (1 - c.l_discount)


def during(day, start, stop):
    return (day >= start) & (day < stop)


def customers_lines(read):
    """A join keeps only the left's name for a key, so `o_orderkey` stands for `l_orderkey` too."""
    orders = read("customer").join(read("orders"), "c_custkey", right_on="o_custkey")
    return orders.join(read("lineitem"), "o_orderkey", right_on="l_orderkey")


def lines_parts(read):
    return read("lineitem").join(read("part"), "l_partkey", right_on="p_partkey")


def q1(read):
    keys = ["l_returnflag", "l_linestatus"]
    shipped = read("lineitem").filter(c.l_shipdate <= date(1998, 9, 2))
    return shipped.reduce_by_key(
        keys,
        quantity=mr.Sum("l_quantity"),
        price=mr.Sum("l_extendedprice"),
        discounted=mr.Sum(REVENUE),
        charged=mr.Sum(REVENUE * (1 + c.l_tax)),
        mean_quantity=mr.Mean("l_quantity"),
        mean_price=mr.Mean("l_extendedprice"),
        mean_discount=mr.Mean("l_discount"),
        lines=mr.Count(),
    ).sort(keys)


def q3(read):
    day = date(1995, 3, 15)
    return (
        customers_lines(read)
        .filter((c.c_mktsegment == "BUILDING") & (c.o_orderdate < day) & (c.l_shipdate > day))
        .reduce_by_key(["o_orderkey", "o_orderdate", "o_shippriority"], revenue=mr.Sum(REVENUE))
        .sort(["revenue", "o_orderdate"], descending=[True, False])
        .limit(10)
    )


def q4(read):
    late = read("lineitem").filter(c.l_commitdate < c.l_receiptdate)
    return (
        read("orders")
        .join(late, "o_orderkey", "semi", right_on="l_orderkey")
        .filter(during(c.o_orderdate, date(1993, 7, 1), date(1993, 10, 1)))
        .reduce_by_key("o_orderpriority", orders=mr.Count())
        .sort("o_orderpriority")
    )


def q5(read):
    return (
        customers_lines(read)
        .join(read("supplier"), ["l_suppkey", "c_nationkey"], right_on=["s_suppkey", "s_nationkey"])
        .join(read("nation"), "c_nationkey", right_on="n_nationkey")
        .join(read("region"), "n_regionkey", right_on="r_regionkey")
        .filter((c.r_name == "ASIA") & during(c.o_orderdate, date(1994, 1, 1), date(1995, 1, 1)))
        .reduce_by_key("n_name", revenue=mr.Sum(REVENUE))
        .sort("revenue", descending=True)
    )


def q6(read):
    return (
        read("lineitem")
        .filter(during(c.l_shipdate, date(1994, 1, 1), date(1995, 1, 1)))
        .filter(c.l_discount.between(0.05, 0.07) & (c.l_quantity < 24))
        .reduce(revenue=mr.Sum(c.l_extendedprice * c.l_discount))
    )


def q7(read):
    def trade(seller, buyer):
        return (c.n_name == seller) & (c.n_name_right == buyer)

    keys = {"seller": c.n_name, "buyer": c.n_name_right, "year": c.l_shipdate.dt.year()}
    return (
        read("supplier")
        .join(read("lineitem"), "s_suppkey", right_on="l_suppkey")
        .join(read("orders"), "l_orderkey", right_on="o_orderkey")
        .join(read("customer"), "o_custkey", right_on="c_custkey")
        .join(read("nation"), "s_nationkey", right_on="n_nationkey")
        .join(read("nation"), "c_nationkey", right_on="n_nationkey")
        .filter(trade("FRANCE", "GERMANY") | trade("GERMANY", "FRANCE"))
        .filter(c.l_shipdate.between(date(1995, 1, 1), date(1996, 12, 31)))
        .reduce_by_key(keys, revenue=mr.Sum(REVENUE))
        .sort(list(keys))
    )


def q9(read):
    return (
        read("part")
        .join(read("lineitem"), "p_partkey", right_on="l_partkey")
        .join(read("supplier"), "l_suppkey", right_on="s_suppkey")
        .join(read("partsupp"), ["l_suppkey", "p_partkey"], right_on=["ps_suppkey", "ps_partkey"])
        .join(read("orders"), "l_orderkey", right_on="o_orderkey")
        .join(read("nation"), "s_nationkey", right_on="n_nationkey")
        .filter(c.p_name.str.contains("green"))
        .reduce_by_key(
            {"nation": c.n_name, "year": c.o_orderdate.dt.year()},
            profit=mr.Sum(REVENUE - c.ps_supplycost * c.l_quantity),
        )
        .sort(["nation", "year"], descending=[False, True])
    )


def q10(read):
    keys = ["c_custkey", "c_name", "c_acctbal", "c_phone", "n_name", "c_address", "c_comment"]
    return (
        customers_lines(read)
        .join(read("nation"), "c_nationkey", right_on="n_nationkey")
        .filter(during(c.o_orderdate, date(1993, 10, 1), date(1994, 1, 1)))
        .filter(c.l_returnflag == "R")
        .reduce_by_key(keys, revenue=mr.Sum(REVENUE))
        .sort("revenue", descending=True)
        .limit(20)
    )


def q12(read):
    urgent = c.o_orderpriority.isin(["1-URGENT", "2-HIGH"])
    return (
        read("orders")
        .join(read("lineitem"), "o_orderkey", right_on="l_orderkey")
        .filter(c.l_shipmode.isin(["MAIL", "SHIP"]))
        .filter((c.l_commitdate < c.l_receiptdate) & (c.l_shipdate < c.l_commitdate))
        .filter(during(c.l_receiptdate, date(1994, 1, 1), date(1995, 1, 1)))
        .reduce_by_key(
            "l_shipmode",
            high=mr.Sum(mr.when(urgent).then(1).otherwise(0)),
            low=mr.Sum(mr.when(~urgent).then(1).otherwise(0)),
        )
        .sort("l_shipmode")
    )


def q13(read):
    usual = read("orders").filter(~c.o_comment.str.contains("special.*requests", regex=True))
    return (
        read("customer")
        .join(usual, "c_custkey", "left", right_on="o_custkey")
        .reduce_by_key("c_custkey", orders=mr.Count("o_orderkey"))
        .reduce_by_key("orders", customers=mr.Count())
        .sort(["customers", "orders"], descending=True)
    )


def q14(read):
    promoted = mr.when(c.p_type.str.starts_with("PROMO")).then(REVENUE).otherwise(0)
    month = lines_parts(read).filter(during(c.l_shipdate, date(1995, 9, 1), date(1995, 10, 1)))
    totals = month.reduce(promoted=mr.Sum(promoted), all=mr.Sum(REVENUE))
    return {"percent": float(100 * totals["promoted"] / totals["all"])}


def q17(read):
    usual = read("lineitem").reduce_by_key("l_partkey", mean=mr.Mean("l_quantity"))
    totals = (
        lines_parts(read)
        .join(usual, "l_partkey")
        .filter((c.p_brand == "Brand#23") & (c.p_container == "MED BOX"))
        .filter(c.l_quantity < 0.2 * c.mean)
        .reduce(price=mr.Sum("l_extendedprice"))
    )
    return {"yearly": float(totals["price"]) / 7}


def q18(read):
    quantities = read("lineitem").reduce_by_key("l_orderkey", quantity=mr.Sum("l_quantity"))
    keys = ["c_name", "c_custkey", "o_orderkey", "o_orderdate", "o_totalprice"]
    return (
        customers_lines(read)
        .join(quantities.filter(c.quantity > 300), "o_orderkey", "semi", right_on="l_orderkey")
        .reduce_by_key(keys, quantity=mr.Sum("l_quantity"))
        .sort(["o_totalprice", "o_orderdate"], descending=[True, False])
        .limit(100)
    )


def q19(read):
    def branded(brand, containers, least, largest):
        return (
            (c.p_brand == brand)
            & c.p_container.isin(containers)
            & c.l_quantity.between(least, least + 10)
            & c.p_size.between(1, largest)
            & c.l_shipmode.isin(["AIR", "AIR REG"])
            & (c.l_shipinstruct == "DELIVER IN PERSON")
        )

    small = branded("Brand#12", ["SM CASE", "SM BOX", "SM PACK", "SM PKG"], 1, 5)
    medium = branded("Brand#23", ["MED BAG", "MED BOX", "MED PKG", "MED PACK"], 10, 10)
    large = branded("Brand#34", ["LG CASE", "LG BOX", "LG PACK", "LG PKG"], 20, 15)
    return lines_parts(read).filter(small | medium | large).reduce(revenue=mr.Sum(REVENUE))
