"""The questions of TPC-H that the benchmark asks, in SQL, with the validation parameters."""

REVENUE = "l_extendedprice * (1 - l_discount)"


def _during(column, start, stop):
    return f"{column} >= date '{start}' and {column} < date '{stop}'"


def _branded(brand, containers, least, largest):
    return f"""(p_brand = '{brand}' and p_container in {containers}
        and l_quantity between {least} and {least + 10} and p_size between 1 and {largest}
        and l_shipmode in ('AIR', 'AIR REG') and l_shipinstruct = 'DELIVER IN PERSON')"""


SQL = {
    1: f"""
        select l_returnflag, l_linestatus, sum(l_quantity), sum(l_extendedprice), sum({REVENUE}),
            sum({REVENUE} * (1 + l_tax)), avg(l_quantity), avg(l_extendedprice), avg(l_discount),
            count(*)
        from lineitem where l_shipdate <= date '1998-09-02' group by all order by 1, 2""",
    3: f"""
        select l_orderkey, o_orderdate, o_shippriority, sum({REVENUE})
        from customer join orders on c_custkey = o_custkey join lineitem on l_orderkey = o_orderkey
        where c_mktsegment = 'BUILDING' and o_orderdate < date '1995-03-15'
            and l_shipdate > date '1995-03-15'
        group by all order by 4 desc, 2 limit 10""",
    4: f"""
        select o_orderpriority, count(*) from orders
        where {_during("o_orderdate", "1993-07-01", "1993-10-01")} and exists
            (from lineitem where l_orderkey = o_orderkey and l_commitdate < l_receiptdate)
        group by all order by 1""",
    5: f"""
        select n_name, sum({REVENUE})
        from customer join orders on c_custkey = o_custkey join lineitem on l_orderkey = o_orderkey
            join supplier on l_suppkey = s_suppkey and c_nationkey = s_nationkey
            join nation on s_nationkey = n_nationkey join region on n_regionkey = r_regionkey
        where r_name = 'ASIA' and {_during("o_orderdate", "1994-01-01", "1995-01-01")}
        group by all order by 2 desc""",
    6: f"""
        select sum(l_extendedprice * l_discount) from lineitem
        where {_during("l_shipdate", "1994-01-01", "1995-01-01")}
            and l_discount between 0.05 and 0.07 and l_quantity < 24""",
    7: f"""
        select a.n_name, b.n_name, year(l_shipdate), sum({REVENUE})
        from supplier join lineitem on s_suppkey = l_suppkey join orders on o_orderkey = l_orderkey
            join customer on c_custkey = o_custkey join nation a on s_nationkey = a.n_nationkey
            join nation b on c_nationkey = b.n_nationkey
        where (a.n_name = 'FRANCE' and b.n_name = 'GERMANY'
                or a.n_name = 'GERMANY' and b.n_name = 'FRANCE')
            and l_shipdate between date '1995-01-01' and date '1996-12-31'
        group by all order by 1, 2, 3""",
    9: f"""
        select n_name, year(o_orderdate), sum({REVENUE} - ps_supplycost * l_quantity)
        from part join lineitem on p_partkey = l_partkey join supplier on s_suppkey = l_suppkey
            join partsupp on ps_suppkey = l_suppkey and ps_partkey = l_partkey
            join orders on o_orderkey = l_orderkey join nation on s_nationkey = n_nationkey
        where p_name like '%green%' group by all order by 1, 2 desc""",
    10: f"""
        select c_custkey, c_name, c_acctbal, c_phone, n_name, c_address, c_comment, sum({REVENUE})
        from customer join orders on c_custkey = o_custkey join lineitem on l_orderkey = o_orderkey
            join nation on c_nationkey = n_nationkey
        where {_during("o_orderdate", "1993-10-01", "1994-01-01")} and l_returnflag = 'R'
        group by all order by 8 desc limit 20""",
    12: f"""
        select l_shipmode,
            sum(case when o_orderpriority in ('1-URGENT', '2-HIGH') then 1 else 0 end),
            sum(case when o_orderpriority not in ('1-URGENT', '2-HIGH') then 1 else 0 end)
        from orders join lineitem on o_orderkey = l_orderkey
        where l_shipmode in ('MAIL', 'SHIP') and l_commitdate < l_receiptdate
            and l_shipdate < l_commitdate and {_during("l_receiptdate", "1994-01-01", "1995-01-01")}
        group by all order by 1""",
    13: """
        select orders, count(*) from (
            select c_custkey, count(o_orderkey) as orders from customer left join orders
                on c_custkey = o_custkey and o_comment not like '%special%requests%'
            group by all)
        group by all order by 2 desc, 1 desc""",
    14: f"""
        select 100.0 * sum(case when p_type like 'PROMO%' then {REVENUE} else 0 end)
            / sum({REVENUE})
        from lineitem join part on l_partkey = p_partkey
        where {_during("l_shipdate", "1995-09-01", "1995-10-01")}""",
    17: """
        select sum(l_extendedprice) / 7.0 from lineitem join part on p_partkey = l_partkey
        where p_brand = 'Brand#23' and p_container = 'MED BOX'
            and l_quantity <
                (select 0.2 * avg(l_quantity) from lineitem where l_partkey = p_partkey)
        """,
    18: """
        select c_name, c_custkey, o_orderkey, o_orderdate, o_totalprice, sum(l_quantity)
        from customer join orders on c_custkey = o_custkey join lineitem on o_orderkey = l_orderkey
        where o_orderkey in
            (select l_orderkey from lineitem group by 1 having sum(l_quantity) > 300)
        group by all order by 5 desc, 4 limit 100""",
    19: f"""
        select sum({REVENUE}) from lineitem join part on p_partkey = l_partkey
        where {_branded("Brand#12", ("SM CASE", "SM BOX", "SM PACK", "SM PKG"), 1, 5)}
            or {_branded("Brand#23", ("MED BAG", "MED BOX", "MED PKG", "MED PACK"), 10, 10)}
            or {_branded("Brand#34", ("LG CASE", "LG BOX", "LG PACK", "LG PKG"), 20, 15)}""",
}
