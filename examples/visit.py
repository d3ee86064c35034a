"""A tenant's program. With shop.yaml submitted: hire exec h1 -- python examples/visit.py"""

import hire

with hire.open_composite("shop/cache") as cache, hire.open_composite("shop/locks") as locks:
    if locks.compare_and_set("setup", None, "done"):
        cache.put("greeting", "hello")
    print(f"{cache.get('greeting').decode()}, visitor {cache.add('visits')}, from {cache.implementation}")
