-- Puts a Celery message on a queue. It is a script so that it works when Redis is full: a lane
-- that reports or runs a cleanup is how a run comes to its end.
--
-- Arguments: the queue's key, the message.
-- include sub_queues
push_message(ARGV[1], ARGV[2])
