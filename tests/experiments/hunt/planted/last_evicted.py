from os_ken.base.app_manager import OSKenApp
from planting import plant

plant("the_last_one_evicted_is_the_truth")


class Planted(OSKenApp):
    pass
