name: primes
params: {limit: 100000, parts: 8, pause: 1}
tasks:
  split:
    call: workers.tasks:split
  count:
    call: workers.tasks:count_primes
    for_each: split
  total:
    call: workers.tasks:total
    inputs: {counts: count}
